AWSTemplateFormatVersion: "2010-09-09"
Description: What rlcap's cluster.yaml needs in the default VPC. Only the bucket's content costs money.

Parameters:
  MyAddress:
    Type: String
    Description: The one public IPv4 address that may reach the nodes, by SSH.
    AllowedPattern: '\d+\.\d+\.\d+\.\d+'

Resources:
  Bucket:
    Type: AWS::S3::Bucket
    DeletionPolicy: Retain
    UpdateReplacePolicy: Retain
    Properties:
      LifecycleConfiguration:
        Rules:  # a node that vanishes leaves unseen parts of its upload, which are billed
          - {Status: Enabled, AbortIncompleteMultipartUpload: {DaysAfterInitiation: 1}}

  Group:
    Type: AWS::EC2::SecurityGroup
    Properties:
      GroupDescription: The nodes of an rlcap cluster
      SecurityGroupIngress:
        - {IpProtocol: tcp, FromPort: 22, ToPort: 22, CidrIp: !Sub "${MyAddress}/32"}
  BetweenNodes:
    Type: AWS::EC2::SecurityGroupIngress
    Properties:
      GroupId: !GetAtt Group.GroupId
      SourceSecurityGroupId: !GetAtt Group.GroupId
      IpProtocol: "-1"

  Storage:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: [s3:ListBucket, s3:GetObject, s3:PutObject, s3:DeleteObject, s3:AbortMultipartUpload]
            Resource: [!GetAtt Bucket.Arn, !Sub "${Bucket.Arn}/*"]

  WorkerRole:
    Type: AWS::IAM::Role
    Properties:
      ManagedPolicyArns: [!Ref Storage]
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - {Effect: Allow, Action: sts:AssumeRole, Principal: {Service: ec2.amazonaws.com}}
  WorkerProfile:
    Type: AWS::IAM::InstanceProfile
    Properties: {InstanceProfileName: rlcap-worker, Roles: [!Ref WorkerRole]}

  HeadRole:
    Type: AWS::IAM::Role
    Properties:
      ManagedPolicyArns: [!Ref Storage]
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - {Effect: Allow, Action: sts:AssumeRole, Principal: {Service: ec2.amazonaws.com}}
      Policies:
        - PolicyName: autoscaler
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: [ec2:Describe*, ec2:RunInstances]
                Resource: "*"
                Condition: {StringEquals: {aws:RequestedRegion: !Ref AWS::Region}}
              - Effect: Allow
                Action: ec2:CreateTags
                Resource: "*"
                Condition: {StringEquals: {ec2:CreateAction: RunInstances}}
              - Effect: Allow  # only on this cluster's nodes
                Action: [ec2:CreateTags, ec2:TerminateInstances]
                Resource: "*"
                Condition: {StringEquals: {aws:ResourceTag/ray-cluster-name: rlcap}}
              - Effect: Allow
                Action: iam:PassRole
                Resource: !GetAtt WorkerRole.Arn
              - Effect: Allow  # to look up the image
                Action: ssm:GetParameters
                Resource: !Sub "arn:${AWS::Partition}:ssm:${AWS::Region}::parameter/aws/service/deeplearning/*"
              - Effect: Allow  # for an account's first spot instance
                Action: iam:CreateServiceLinkedRole
                Resource: "*"
                Condition: {StringEquals: {iam:AWSServiceName: spot.amazonaws.com}}
  HeadProfile:
    Type: AWS::IAM::InstanceProfile
    Properties: {InstanceProfileName: rlcap-head, Roles: [!Ref HeadRole]}

Outputs:
  SecurityGroup: {Value: !GetAtt Group.GroupId}
  Bucket: {Value: !Ref Bucket}
